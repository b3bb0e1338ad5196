"""What the user asked for, what that resolves to, and why."""
