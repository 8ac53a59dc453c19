"""What every layer shares: errors, files, images, masks and seeds. No torch."""
