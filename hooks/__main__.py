from hooks.cli import main

main(prog_name="python -m hooks")
