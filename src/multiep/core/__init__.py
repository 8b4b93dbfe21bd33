"""What all other packages share: declarations, targets, options, stored formats, files and processes."""
