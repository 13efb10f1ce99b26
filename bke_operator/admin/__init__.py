"""What an administrator does from outside: install, connect, check and watch."""
