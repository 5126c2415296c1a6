from dtl.cli import main

main()
