from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def copy(source, destination):
    gl.store(destination, gl.load(source))
