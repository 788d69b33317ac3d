"""The bot as a GitHub App's installation."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from githubkit import AppAuthStrategy

from autofix_service.github.bot import Bot
from autofix_service.github.client import connect
from autofix_service.github.credentials import Installation
from autofix_service.github.engine import Runner
from autofix_service.github.events import Request
from autofix_service.github.publish import CheckKeeper
from autofix_service.github.settings import AppSettings


@contextmanager
def installed_bot(
    settings: AppSettings,
    request: Request,
    runner: Runner,
    sleep: Callable[[float], None] = time.sleep,
    keeper: CheckKeeper | None = None,
) -> Iterator[Bot]:
    assert request.installation is not None, "the webhook queues only an App's deliveries"
    auth = AppAuthStrategy(settings.app_id, settings.private_key)
    with connect(settings.api_url, auth=auth, sleep=sleep) as app:
        credentials = Installation(app, request.installation, request.repository_id)
        with connect(settings.api_url, credentials=credentials, sleep=sleep) as client:
            yield Bot(
                client=client,
                credentials=credentials,
                login=f"{app.get('/app')['slug']}[bot]",
                runner=runner,
                forks="always" if settings.allow_forks else "when-asked",
                keeper=keeper,
            )
