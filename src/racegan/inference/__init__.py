"""The one path from picture to picture, and the jobs that only translate."""
