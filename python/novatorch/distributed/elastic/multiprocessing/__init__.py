"""How the processes of a job end."""
