from notes_hpc.cli import main

main()
