"""From a recipe to a graph of tables: loading plug-ins, resolving names, ordering the tables and keying them."""
