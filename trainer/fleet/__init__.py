"""What passes between a device and its fleet. None of it needs torch."""
