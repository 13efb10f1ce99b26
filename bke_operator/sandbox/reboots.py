"""A process of its own that starts each container host again that has shut down to reboot."""

import sys
import time

from bke_operator.api.errors import Error
from bke_operator.sandbox.host.containers import REBOOT_MARK, ContainerHost
from bke_operator.sandbox.local.network import Network
from bke_operator.sandbox.settings import Layout

LOOK_SECONDS = 0.2


def main() -> None:
    network = Network(Layout.at(), private=True)
    while True:
        time.sleep(LOOK_SECONDS)
        for mark in list((network.layout.live / "hosts").glob(f"host-*/{REBOOT_MARK}")):
            host = ContainerHost(int(mark.parents[1].name.removeprefix("host-")), network)
            try:
                host.finish_reboot()
            except (Error, OSError) as error:
                print(error, file=sys.stderr)


if __name__ == "__main__":
    main()
