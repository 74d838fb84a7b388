"""What the cameras look at, what carries it, and where it stands in a file. Every kind of export shares this."""
