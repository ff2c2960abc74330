"""Lists the options that `-help` prints for each command."""

_JOB = """\
   [-A account] [-a date_time] [-ac|-sc|-dc context] [-ar ar_id] [-cwd] [-dl date_time]
   [-e path] [-hard] [-hold_jid jobs] [-hold_jid_ad jobs] [-i path] [-j y|n] [-js job_share]
   [-l resources] [-M addresses] [-m b|e|a|s|n] [-N name] [-notify] [-o path] [-P project]
   [-p priority] [-pe name slots] [-q queues] [-R y|n] [-r y|n] [-S shell] [-soft] [-tc count]
   [-v variables] [-verify] [-w e|w|n|v|p] [-wd folder] [-@ file]"""
_INTERACTIVE = """\
   [-A account] [-ar ar_id] [-cwd] [-hard] [-l resources] [-N name] [-now y|n] [-P project]
   [-p priority] [-pe name slots] [-q queues] [-S shell] [-soft] [-V] [-v variables] [-wd folder]"""
_HOLD = "   [-h u|o|s] [-t tasks] [-u users] job_task_list"

SYNOPSES = {
    "qsub": f"""{_JOB}
   [-b y|n] [-binding how] [-C prefix] [-ckpt name] [-clear] [-h] [-now y|n] [-shell y|n]
   [-sync y|n] [-t first-last:step] [-terse] [-V] [script|command [argument ...]]""",
    "qrsh": f"""{_INTERACTIVE}
   [-b y|n] [-noshell] [-nostdin] [-pty y|n] [-verbose] [command [argument ...]]
   or, in a parallel job: -inherit [-noshell] [-nostdin] [-v variables] host command""",
    "qlogin": _INTERACTIVE,
    "qalter": f"""{_JOB}
   [-h u|U|n] job_list""",
    "qstat": """\
   [-ext] [-explain a|c|A|E] [-f] [-F [resources]] [-g c|d|t] [-j [jobs]] [-l resources] [-ne]
   [-pe names] [-pri] [-q queues] [-qs states] [-r] [-s p|r|s|z|h|hu|hj|ha|a] [-t] [-U users]
   [-u users] [-urg] [-xml]""",
    "qdel": "   [-f] [-t tasks] [-u users] job_task_list",
    "qhold": _HOLD,
    "qrls": _HOLD,
    "qresub": "   [-h u|n] job_list",
    "qmod": """\
   [-f] [-cj|-rj|-sj|-usj jobs] [-cq|-d|-e|-rq|-sq|-usq queues] [-c|-r|-s|-us jobs_or_queues]""",
    "qacct": """\
   [-A account] [-ar [id]] [-b date_time] [-d days] [-D [department]] [-e date_time] [-h [host]]
   [-j [job]] [-o [owner]] [-P [project]] [-pe [name]] [-q [queue]] [-slots [count]] [-t tasks]""",
    "qhost": "   [-F [resources]] [-h hosts] [-j] [-l resources] [-ncb] [-q] [-u users] [-xml]",
    "qselect": "   [-l resources] [-pe names] [-q queues] [-qs states] [-U users]",
    "qrsub": """\
   [-a date_time] [-d time] [-e date_time] [-l resources] [-N name] [-pe name slots] [-q queues]
   [-u users]""",
}
