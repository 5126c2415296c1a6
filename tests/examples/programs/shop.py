"""A Flask application with three planted faults, each on a line that a comment marks."""

import ctypes
import os
import tempfile

from flask import Flask, jsonify, render_template_string, request
from flask.views import MethodView

app = Flask(__name__)
libc = ctypes.CDLL(None)
PAGE = "<ul>{% for item in items %}<li>{{ item.name | title }}: {{ item.price }}{% endfor %}</ul>"
ITEMS = [{"name": f"item {n}", "price": n * 7 % 100} for n in range(50)]


def discount(rounds):
    total = 0
    while rounds:
        total, rounds = (total * 31 + pow(rounds, 65537, 2**127 - 1)) % 1009, rounds - 1  # burn
    return total


def audit_log(size):
    with tempfile.TemporaryFile(dir="/var/tmp") as log:  # which is on a disk, as /tmp need not be
        log.write(b"x" * size)
        log.flush()
        os.fsync(log.fileno())  # slow


def thumbnail():
    libc.malloc(1 << 20)  # leak


class Orders(MethodView):
    def get(self):
        return render_template_string(PAGE, items=ITEMS)

    def post(self):
        order = request.get_json()
        thumbnail()
        audit_log(order["audit"])
        return jsonify(items=ITEMS, discount=discount(order["rounds"]))


app.add_url_rule("/orders", view_func=Orders.as_view("orders"))
