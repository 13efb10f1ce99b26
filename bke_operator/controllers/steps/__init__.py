"""The steps that operations are made of. Each looks at what is there, so it can be repeated."""
