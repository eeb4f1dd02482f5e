"""What the machine allows and what the user sees of it: threads, memory and progress."""
