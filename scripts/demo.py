"""Set everything up, and upscale the sample clip."""

from environment import prepare_environment, run_program

prepare_environment()
run_program(
    "vs-vsr", "upscale", "examples/city.mp4", "demo/city-4x.mp4", "--overwrite", "--restart"
)
run_program(
    "vs-vsr", "compare", "examples/city.mp4", "demo/before-after.png", "--whole", "--overwrite"
)
print("Play demo/city-4x.mp4, and look at demo/before-after.png.")
