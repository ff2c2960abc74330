"""Handles the requests that change existing jobs: cancel, hold, alter and the like."""

from msgspec.structs import replace

from rota.api import job_builder
from rota.api.context import Context
from rota.model.errors import Invalid
from rota.model.jobs.ids import parse_id
from rota.model.jobs.job import Target
from rota.model.jobs.states import LABELS, states_with_labels
from rota.model.messages.events import Action, Alter, Control, SignalTasks
from rota.model.units import first_few
from rota.model.views.listings import Selection
from rota.protocol import replies, requests
from rota.protocol.options.job_fields import changes_for
from rota.protocol.shared_request_fields import JobSelector
from rota.store import row_decoding
from rota.store.queries import job_list, remote_jobs


@requests.Control.handler
async def control(request: requests.Control, context: Context) -> replies.Change:
    command = Control(
        context.caller,
        Action(request.op),
        await _targets(request.select, context),
        states_with_labels(request.select.states or LABELS),
        has_explicit_ids=request.select.ids is not None,
    )
    return await context.apply(request.token, command)


@requests.Signal.handler
async def signal(request: requests.Signal, context: Context) -> replies.Change:
    targets = await _targets(request.select, context)
    command = SignalTasks(context.caller, targets, request.signal, request.to, request.step)
    return await context.apply(request.token, command)


@requests.Alter.handler
async def alter(request: requests.Alter, context: Context) -> replies.Change:
    builds_on_the_job = request.launch or request.interpreter
    if not (request.options or request.first or request.dependencies or builds_on_the_job):
        raise Invalid("nothing to alter; give an option such as --priority or --time")
    targets = await _targets(request.select, context)
    changes = changes_for(request.options)
    command = Alter(
        context.caller,
        targets,
        changes,
        request.first,
        must_fit=request.must_fit,
        running_too=request.running_too,
        options=request.options,
    )

    if request.dependencies:
        job_builder.replace_dependencies(command, request.dependencies)
    if builds_on_the_job:
        if len(targets) != 1:
            raise Invalid("the command can change for one job at a time")
        spec, launch = await context.store.read(row_decoding.read_spec_and_launch, targets[0].job)
        await context.visibility.require_owner(targets[0].job, spec.user)
        if request.launch is not None:
            job_builder.replace_launch(command, request.launch, spec, launch)
        if request.interpreter:
            job_builder.replace_script(command, request.interpreter, context.payload, launch)
    change = await context.apply(request.token, command)
    if request.dependencies:
        altered = [parse_id(job)[0] for job in change.changed]
        if remote := await context.store.read(remote_jobs.among, altered):
            files = "still gets the files of the jobs that it waited for when it was submitted"
            change.notes = [*change.notes, f"job {first_few(remote, 5)} {files}"]
    return change


async def _targets(selector: JobSelector, context: Context) -> list[Target]:
    """A selector that names neither jobs nor users reaches others' jobs only for an operator."""
    selection = selector.selection(context.caller.user)
    is_open = selection.targets is None and not selection.users
    if is_open and not await context.visibility.is_operator():
        selection = replace(selection, users=[context.caller.user])
    if selection.targets is not None and selection == Selection(selection.targets):
        return selection.targets
    return await context.store.read(job_list.select, selection)
