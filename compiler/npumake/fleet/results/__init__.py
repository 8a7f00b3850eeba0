"""What a build leaves: its verdict, the build folder and the lock file."""
