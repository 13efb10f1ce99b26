from bke_operator.cli import main

main()
