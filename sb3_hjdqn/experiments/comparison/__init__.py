"""`hjdqn compare`: `plan` lists the runs, `dispatch` sends them through Dask to `worker`, `page` writes the table."""
