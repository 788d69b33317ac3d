"""The REST endpoints that the bot uses."""

import re
from dataclasses import dataclass

from github.standin import rules
from github.standin.rules import Refused, published, require, validate_request
from github.standin.world import (
    APP_LOGIN,
    INSTALLATION,
    MAIN_REF,
    NAME,
    NUMBER,
    REPOSITORY_ID,
    SLUG,
    account,
    stamp,
)

REPO = f"/repos/{NAME}"
ROUTES = []


@dataclass
class Call:
    login: str
    body: dict
    query: dict


@dataclass
class Listing:
    """A list to be paged. `field` names it, if GitHub wraps it in an object."""

    items: list
    schema: str
    field: str = ""


def route(method, pattern, needs):
    """`needs` is "jwt", or the permission that the token must hold."""

    def register(function):
        ROUTES.append((method, re.compile(pattern), needs, function))
        return function

    return register


def find(items, identifier):
    for item in items:
        if item["id"] == int(identifier):
            return item
    raise Refused(404, "Not Found")


def changes(world, head):
    return world.repository.changes(world.repository.tip(MAIN_REF), head)


@route("GET", "/app", "jwt")
def app(world, call):
    return published({"id": 1234, "slug": SLUG}, "Integration")


@route("POST", f"/app/installations/{INSTALLATION}/access_tokens", "jwt")
def access_token(world, call):
    validate_request(call.body, "AppInstallationsInstallationIdAccessTokensPostBody")
    require(call.body["repository_ids"] == [REPOSITORY_ID], "The repository is not accessible")
    for name, level in call.body["permissions"].items():
        granted = world.app_permissions.get(name) in (level, "write")
        require(granted, "The permissions requested are not granted to this installation.")
    value = world.issue_token(APP_LOGIN, call.body["permissions"])
    answer = {"token": value, "expires_at": stamp(world.tokens[value].expires)}
    return published(answer, "InstallationToken")


@route("GET", f"{REPO}/collaborators/([^/]+)/permission", "metadata")
def permission(world, call, login):
    require(login != "ghost", f"{login} is not a user", 404)
    role = world.roles.get(login, "none")
    return published({"permission": role}, "RepositoryCollaboratorPermission")


@route("GET", f"{REPO}/pulls/{NUMBER}", "pull_requests")
def pull(world, call):
    return published(world.pull(), "PullRequest")


@route("GET", f"{REPO}/pulls/{NUMBER}/files", "pull_requests")
def files(world, call):
    entries = [
        {"filename": path, "status": status} | ({"patch": patch} if patch else {})
        for status, path, patch in changes(world, world.head)
    ]
    return Listing(entries[:3000], "DiffEntry")


@route("GET", f"{REPO}/issues/{NUMBER}/comments", "pull_requests")
def comments(world, call):
    return Listing(world.comments, "IssueComment")


@route("POST", f"{REPO}/issues/{NUMBER}/comments", "pull_requests")
def create_comment(world, call):
    validate_request(call.body, "ReposOwnerRepoIssuesIssueNumberCommentsPostBody")
    rules.validate_text(call.body["body"])
    return world.add_comment(call.body["body"], call.login)


@route("PATCH", rf"{REPO}/issues/comments/(\d+)", "pull_requests")
def edit_comment(world, call, identifier):
    validate_request(call.body, "ReposOwnerRepoIssuesCommentsCommentIdPatchBody")
    rules.validate_text(call.body["body"])
    comment = find(world.comments, identifier)
    comment.update(call.body, updated_at=world.now())
    return comment


@route("POST", rf"{REPO}/issues/comments/(\d+)/reactions", "pull_requests")
def react(world, call, identifier):
    validate_request(call.body, "ReposOwnerRepoIssuesCommentsCommentIdReactionsPostBody")
    world.reactions.add((find(world.comments, identifier)["id"], call.body["content"]))
    return published(call.body, "Reaction")


@route("DELETE", rf"{REPO}/issues/comments/(\d+)", "pull_requests")
def delete_comment(world, call, identifier):
    world.comments.remove(find(world.comments, identifier))


@route("POST", f"{REPO}/pulls/{NUMBER}/reviews", "pull_requests")
def create_review(world, call):
    validate_request(call.body, "ReposOwnerRepoPullsPullNumberReviewsPostBody")
    require(call.body.get("event") == "COMMENT", "The review would stay a draft")
    rules.validate_text(call.body.get("body", ""))
    commit = call.body["commit_id"]
    patches = {path: patch for _, path, patch in changes(world, commit)}
    for comment in call.body["comments"]:
        rules.validate_review_comment(comment, patches)
    for comment in call.body["comments"]:
        details = {"id": next(world.ids), "user": account(call.login), "commit_id": commit}
        world.review_comments.append(comment | details)
    world.reviews.append({"id": next(world.ids), "commit_id": commit, "body": call.body["body"]})
    return published(world.reviews[-1], "PullRequestReview")


@route("GET", f"{REPO}/pulls/{NUMBER}/comments", "pull_requests")
def review_comments(world, call):
    return Listing(list(map(world.placed, world.review_comments)), "PullRequestReviewComment")


@route("PATCH", rf"{REPO}/pulls/comments/(\d+)", "pull_requests")
def edit_review_comment(world, call, identifier):
    validate_request(call.body, "ReposOwnerRepoPullsCommentsCommentIdPatchBody")
    comment = find(world.review_comments, identifier)
    comment.update(call.body)
    return comment


def shown(run):
    fields = {key: value for key, value in run.items() if key != "annotations"}
    return fields | {"output": run["output"] | {"annotations_count": len(run["annotations"])}}


@route("POST", f"{REPO}/check-runs", "checks")
def create_check(world, call):
    validate_request(call.body, *(f"ReposOwnerRepoCheckRunsPostBodyOneof{n}" for n in (0, 1)))
    if "output" in call.body:
        rules.validate_output(call.body["output"])
    world.repository.git("cat-file", "commit", call.body["head_sha"])
    blank = {"id": next(world.ids), "conclusion": None, "output": {}, "annotations": []}
    world.checks.append(blank | call.body)
    return shown(world.checks[-1])


@route("GET", rf"{REPO}/check-runs/(\d+)", "checks")
def check(world, call, identifier):
    return published(shown(find(world.checks, identifier)), "CheckRun")


@route("PATCH", rf"{REPO}/check-runs/(\d+)", "checks")
def edit_check(world, call, identifier):
    schemas = (f"ReposOwnerRepoCheckRunsCheckRunIdPatchBodyAnyof{n}" for n in (0, 1))
    validate_request(call.body, *schemas)
    rules.validate_output(call.body["output"])
    run = find(world.checks, identifier)
    run["annotations"] += call.body["output"].pop("annotations", [])
    run.update(call.body)
    return shown(run)


@route("GET", rf"{REPO}/commits/(\w+)/check-runs", "checks")
def checks(world, call, commit):
    wanted = (commit, call.query["check_name"])
    runs = [shown(run) for run in world.checks if (run["head_sha"], run["name"]) == wanted]
    return Listing(
        runs if call.query.get("filter") == "all" else runs[-1:], "CheckRun", "check_runs"
    )
