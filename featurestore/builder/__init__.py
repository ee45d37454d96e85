"""From a recipe to a version: the plug-in interface, the plan, the run and the leak check."""
