"""Files for jobs whose hosts cannot see the submitter's folder.

A courier in the job sends parcels through the gateways to a porter, which works in that folder as
the job's owner. The porter keeps nothing in memory, so every parcel may be sent again.
"""
