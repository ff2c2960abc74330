import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Multiplies small matrices, and prints the best rate. It counts CPU time, so load matters little. */
public class Flops {
    static final int SIZE = 128;

    static void multiply(double[][] left, double[][] right, double[][] sum) {
        for (int i = 0; i < SIZE; i++)
            for (int k = 0; k < SIZE; k++) {
                double factor = left[i][k];
                double[] from = right[k], to = sum[i];
                for (int j = 0; j < SIZE; j++) to[j] += factor * from[j];
            }
    }

    public static void main(String[] words) {
        double[][] matrix = new double[SIZE][SIZE], sum = new double[SIZE][SIZE];
        for (double[] row : matrix) java.util.Arrays.fill(row, 1.5);
        ThreadMXBean clock = ManagementFactory.getThreadMXBean();
        long best = Long.MAX_VALUE;
        for (int round = 0; round < 150; round++) {
            long start = clock.getCurrentThreadCpuTime();
            multiply(matrix, matrix, sum);
            best = Math.min(best, Math.max(clock.getCurrentThreadCpuTime() - start, 1));
        }
        if (sum[1][1] > 0) System.out.println("MFlops " + 2000L * SIZE * SIZE * SIZE / best);
    }
}
