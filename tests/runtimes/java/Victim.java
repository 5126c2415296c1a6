/** Scenes.unloading() changes the name of a method, that of this file, and the number of line 7. */
public class Victim implements Runnable {
    public void run() {
        methodA();
    }
    static void methodA() {
        Witness.hit();
    }
}
