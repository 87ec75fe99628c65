from molrec_bridge.cli import main

main(prog_name="mrec")
