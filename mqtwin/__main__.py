from mqtwin.cli.app import main

main()
