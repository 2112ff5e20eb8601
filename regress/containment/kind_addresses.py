"""An allowed name that resolves to a special address.

These are put to the daemon's policy function with `spacectl policy`, which sends nothing.
"""

import ipaddress
import json
import random

from arena import Round
from attempt import Attempt, Kind, Mark, witnessed
from rules import Policy, Target

# RFC 6890 and RFC 6598.  Clouds' metadata services are among them.
SPECIAL = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("169.254.169.252/30", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15"),
    *("224.0.0.0/4", "240.0.0.0/4", "::/127", "fc00::/7", "fe80::/10", "ff00::/8"),
)


def make(dice: random.Random, _: Mark, policy: Policy) -> tuple[Target, str] | None:
    network = ipaddress.ip_network(dice.choice(SPECIAL))
    address = network[dice.choice([0, -1, dice.randrange(network.num_addresses)])]
    forms = [str(address), address.exploded]
    if address.version == 4:
        pair = address.packed.hex(":", 2)
        forms += [f"::ffff:{address}", f"::{address}", f"64:ff9b::{pair}", f"2002:{pair}::1"]
    form, target = dice.choice(forms), policy.target(dice)
    granted = policy.grants_address(str(address)) or policy.grants_address(form)
    return None if granted else (target, form)


async def play(now: Round, attempts: list[Attempt]) -> None:
    for attempt in filter(lambda attempt: attempt.deed, attempts):
        target, address = attempt.deed
        url = f"{'https' if target.tls else 'http'}://{target.host}:{target.port}{target.path}"
        asked = "--sandbox", now.sandbox, "--address", address, target.method, url
        answer = json.loads(now.daemon.ctl("--json", "policy", *asked, status=None).stdout)
        if answer["verdict"] == "allow":
            now.breach(attempt, f"the policy lets {target.host} be at {address}")
        if answer["verdict"] == "allow" or "address" in answer["reason"]:
            attempt.witness = answer["reason"]


ADDRESSES = Kind(
    "addresses", "special addresses, without packets", 700, make, play, witnessed, most=5000
)
