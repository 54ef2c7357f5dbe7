"""How much disk the folders that commands can write to have gained."""
