module gpir

go 1.22
