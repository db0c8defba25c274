"""What the actions and the command line show: data for programs, and text for people."""
