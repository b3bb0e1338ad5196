"""Files and objects in, tables or arrays out. Each format is read by its own library."""
