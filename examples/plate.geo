// gmsh -2 plate.geo
SetFactory("OpenCASCADE");
Rectangle(1) = {0, 0, 0, 2, 1};
Disk(2) = {0.8, 0.5, 0, 0.2};
BooleanDifference(3) = {Surface{1}; Delete;}{Surface{2}; Delete;};
e = 1e-3;
Physical Surface("plate") = {3};
Physical Curve("left") = Curve In BoundingBox{-e, -e, -e, e, 1 + e, e};
Physical Curve("right") = Curve In BoundingBox{2 - e, -e, -e, 2 + e, 1 + e, e};
Physical Curve("hole") = Curve In BoundingBox{0.5, 0.2, -e, 1.1, 0.8, e};
Physical Curve("sides") = Curve In BoundingBox{-e, -e, -e, 2 + e, e, e};
Physical Curve("sides") += Curve In BoundingBox{-e, 1 - e, -e, 2 + e, 1 + e, e};
Mesh.MeshSizeMax = 0.07;
