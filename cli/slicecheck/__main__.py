from slicecheck.main import main

main()
