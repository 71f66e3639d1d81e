"""Changes to what a job asks for: by its user, from its history, or after it has run out."""
