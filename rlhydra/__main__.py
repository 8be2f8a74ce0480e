from rlhydra.cli.main import main

main()
