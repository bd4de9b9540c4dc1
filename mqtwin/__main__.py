from mqtwin.cli import main

main()
