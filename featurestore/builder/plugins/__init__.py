"""What a plug-in is made of: features, pipelines, costly steps and the context in which they are declared."""
