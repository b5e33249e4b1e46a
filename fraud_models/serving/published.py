"""The bundle that a folder holds now."""

import logging
import threading

from fraud_models.bundle.bundle import Bundle, load_bundle
from fraud_models.bundle.manifest import release_in
from fraud_models.storage.location import Location

_log = logging.getLogger("tabfraud")


class Published:
    """A request takes `bundle` once and keeps to it, so a release in its midst cannot touch it."""

    def __init__(self, folder: str, store: str | None) -> None:
        self._folder, self._store = Location(folder), store
        self.bundle = self._load()
        self.fault: str | None = None  # why the folder's newest release is not the one in use

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(0.2 if self._folder.is_local and not self.fault else 2):
            try:
                if release_in(self._folder) != self.bundle.release:
                    self.bundle = self._load()
                    _log.info("Now serving release %s (%s).", self.bundle.release, self.bundle.name)
                self.fault = None
            except Exception as error:  # whatever is wrong with a new release, the last one still serves
                if self.fault != str(error):
                    _log.warning("Still serving release %s: %s", self.bundle.release, error)
                self.fault = str(error)

    def _load(self) -> Bundle:
        bundle = load_bundle(self._folder.uri, store=self._store, threads=1)
        bundle.deriving.check_store()  # a model whose store is missing must not take the place of one that works
        return bundle
