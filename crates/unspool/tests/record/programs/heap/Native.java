import java.nio.ByteBuffer;
import java.util.ArrayList;

/** Takes 64 MiB of native memory. */
public class Native {
    static final ArrayList<ByteBuffer> kept = new ArrayList<>();

    static void keepsBuffers() {
        for (int i = 0; i < 4; i++) {
            kept.add(ByteBuffer.allocateDirect(16 << 20));
        }
    }

    public static void main(String[] arguments) {
        keepsBuffers();
    }
}
