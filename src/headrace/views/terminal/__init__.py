"""The live terminal view. Nothing outside this package and its command imports Textual."""
