"""`python -m agent_runtime.cli`, for where the command is not on the path."""

from agent_runtime.cli import main

main()
