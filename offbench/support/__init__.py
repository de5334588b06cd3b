"""What any program needs: errors, files, devices and progress."""
