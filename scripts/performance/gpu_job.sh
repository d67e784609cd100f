#!/bin/sh
# The CUDA tests, the benchmark beside the baseline, and a kernel profile. It needs no network.
#
#   gpu_job.sh --fetch                       with a network: download the dependencies to wheels/
#   gpu_job.sh OUTPUT_DIRECTORY              run, on a card of 80 GB
#   gpu_job.sh OUTPUT_DIRECTORY cpu-as-gpu   a small dry run without a GPU
#
# The machine needs Python 3.12 with torch 2.11 or later, torchvision, NumPy, Pillow, Hypothesis, and
# pytest with xdist and timeout. Whatever is in wheels/ is installed over that, in a temporary
# environment. One of those wheels is this project, so fetch again after a change.
# Every part runs even if an earlier one fails. The exit status is 1 if any did.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
if [ "${1:?give a directory for the results, or --fetch}" = --fetch ]; then
    rm -f "$root"/wheels/*.whl
    sed -n '/^install_requires/,/^$/s/^  *//p' "$root/setup.cfg" | grep -vE '^(torch|numpy|pillow)' |
        python3 -m pip download --quiet --dest "$root/wheels" --only-binary :all: -r /dev/stdin
    rm "$root"/wheels/numpy-*
    exec python3 -m pip wheel --quiet --no-deps --wheel-dir "$root/wheels" "$root"
fi
mkdir -p "$1"
output_directory=$(cd "$1" && pwd) device=${2:-cuda} status=0
cd "$root"
if [ -d wheels ]; then
    env=$(mktemp -d)
    trap 'rm -rf "$env"' EXIT
    python3 -m venv --without-pip "$env"
    python3 -c 'import sys; print(*filter(None, sys.path), sep="\n")' \
        >"$(echo "$env"/lib/python3*/site-packages)/machine.pth"
    # `vapoursynth config` writes there, and must leave the user's own setting alone.
    export PATH="$env/bin:$PATH" XDG_CONFIG_HOME="$env/config"
    python3 -m pip install --quiet --no-index --no-deps --no-compile --ignore-installed wheels/*.whl
    vapoursynth config >/dev/null
fi

run_part() {
    log="$output_directory/$1"
    shift
    "$@" >"$log" 2>>"$output_directory/errors.txt" || { status=1 && echo "Failed: $*" >&2; }
    tail -n 12 "$log"
}

if [ "$device" = cuda ]; then
    export VS_VSR_REQUIRE_CUDA=1
    size=960x540 tests="-n 4 -m needs_cuda"
    cases="--model ovsr-global --model tdan --size $size --size 1920x1080 --size 320x180 --frames 384"
else
    size=48x32 tests="-k tiles_run"
    cases="--size $size --frames 4"
fi
run_part info.txt vs-vsr info
run_part benchmark.md vs-vsr benchmark --device "$device" $cases --baseline --preload
run_part profile.md python3 scripts/performance/kernel_profile.py ovsr-global $size "$device"
run_part tests.txt python3 -P -m pytest -q $tests tests/test_gpu.py tests/test_order.py \
    tests/test_conformance.py tests/test_colour.py tests/test_cuts.py
if [ "$device" = cuda ]; then
    run_part compiled.md vs-vsr benchmark --device cuda --model ovsr-global --size $size --frames 384 --compile
fi
exit $status
