from fastcf.cli import main

main()
