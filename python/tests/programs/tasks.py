import os

import app
import celery

queue = celery.Celery(broker=f"{os.environ['STORE']}/1")


@queue.task(name="read")
def read(id):
    app.database.rpush("answers", f"{os.getpid()} {app.row(id)}")
