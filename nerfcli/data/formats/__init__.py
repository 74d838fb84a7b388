"""One reader for each kind of pose file. Each gives a `Listing`, which `data.assembly` turns into a capture."""
