"""What a jobspec may say, and what each part of it means."""
