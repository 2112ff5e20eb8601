"""What a builder sandbox runs: buildah, and then mkfs.erofs.

The host gives it the build's files in /var/tmp, and reads only its exit status. The
disk that it leaves is the client's cache. common/proto/build.h has the paths and
statuses that both know.
"""

import argparse
import os
import signal
import sys
from pathlib import Path
from types import FrameType

import store
from buildah import Build, binds_files
from pack import pack
from recipe import Recipe
from report import UNCHANGED, Failure, say


def pair(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    return key, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="build")
    parser.add_argument("mode", choices=["dockerfile", "steps", "import", "tidy"])
    parser.add_argument("--text", action="append", default=[], help="joined: the file or steps")
    parser.add_argument("--build-arg", action="append", default=[])
    parser.add_argument("--target")
    parser.add_argument("--no-cache", action="store_true")
    parser.add_argument("--pull", action="store_true")
    parser.add_argument("--base", action="append", default=[], type=pair, help="NAME=PIN")
    parser.add_argument("--missing", action="append", default=[], type=pair, help="NAME=WHY")
    parser.add_argument("--pin", help="the host's name for a new image")
    parser.add_argument("--previous", help="the pin of an image that the host has already")
    parser.add_argument("--seconds", type=int)
    return parser.parse_args()


def on_alarm(number: int, frame: FrameType | None) -> None:
    raise TimeoutError


def make_image(args: argparse.Namespace, text: bytes) -> int:
    if not Path("/lib/modules", os.uname().release).exists():
        raise Failure("the minimal kernel runs no builds; run spaceimg kernel", spoils=True)
    store.name_bases(dict(args.base))
    build = Build(dict(args.missing))
    if args.mode == "steps":
        recipe = Recipe(text, dict(args.base))
        image = build.run(recipe.dockerfile(), recipe.options, recipe.steps)
    else:
        options = [f"--build-arg={variable}" for variable in args.build_arg]
        options += [f"--target={args.target}"] * (args.target is not None)
        options += ["--no-cache"] * (args.no_cache or binds_files(text))
        if args.pull:
            store.forget_pulled()
        image = build.run(text, options)
    if args.previous in store.pins_of(image):
        say("The image is unchanged")
        return UNCHANGED
    say("Packing the image")
    pack(image, store.WORK / "image")
    store.note_pin(image, args.pin)
    return 0


def main() -> int:
    args = parse_arguments()
    text = b"".join(map(os.fsencode, args.text))
    store.configure()
    if args.mode == "tidy":
        return store.tidy()
    signal.signal(signal.SIGALRM, on_alarm)
    if args.seconds is not None:
        signal.alarm(max(args.seconds, 1))
    try:
        if args.mode == "import":
            pack(store.pull(os.fsdecode(text)), store.WORK / "image")
            return 0
        return make_image(args, text)
    except TimeoutError:
        failure = Failure("the build ran past its time limit", spoils=True)
    except OSError as error:
        failure = Failure(str(error), spoils=True)
    except Failure as error:
        failure = error
    return failure.report(store.is_full())


sys.exit(main())
