"""Starting processes from one that `mpirun` or `srun` has launched."""

LAUNCHER_PREFIXES = ("OMPI_", "PMIX_", "PMI_", "PRTE_", "HYDRA_")
USERS_OWN_PREFIXES = ("OMPI_MCA_btl", "OMPI_MCA_pml", "OMPI_MCA_mtl", "OMPI_MCA_osc")  # the choice of transport


def is_launchers(variable: str) -> bool:
    """With these variables, DOLFINx in a child process takes its parent's rank, and a crash there hangs `mpirun`."""
    return variable.startswith(LAUNCHER_PREFIXES) and not variable.startswith(USERS_OWN_PREFIXES)
