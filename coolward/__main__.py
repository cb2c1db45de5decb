from coolward.cli import main

main()
