"""Launchers for the witness's child that first take one protection away."""

from unittest.mock import patch

from coolward.studies.witness.launcher import launch


def without_hand_back(*arguments):
    async def nothing(*_):
        pass

    with patch("coolward.daemon.handback.HandBack.attempt", nothing):
        launch(*arguments)


def without_rectifier(*arguments):
    from coolward.controller import Controller, Safeguards

    with patch.dict(Controller.__init__.__kwdefaults__, safeguards=Safeguards(rectifier=False, guard=False)):
        launch(*arguments)
