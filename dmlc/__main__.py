from dmlc.cli import main

main()
